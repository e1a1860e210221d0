from nnworkloads.cli import main

main(prog_name="nnworkloads")
