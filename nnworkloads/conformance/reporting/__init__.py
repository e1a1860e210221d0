"""What a run leaves behind: its report in several forms, and reproducers."""
