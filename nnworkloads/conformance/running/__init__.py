"""Runs cases in worker processes, and shrinks what fails."""
