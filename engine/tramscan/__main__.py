"""`python -m tramscan` is the `tramscan` command."""

from tramscan.cli import main

main(prog_name="tramscan")
