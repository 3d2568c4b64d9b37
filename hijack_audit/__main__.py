"""`python -m hijack_audit` is the `hijack-audit` command."""

from hijack_audit.cli import main

if __name__ == "__main__":
    main()
