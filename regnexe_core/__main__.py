"""`python -m regnexe_core` is the `regnexe` command."""

from regnexe_core.cli import main

if __name__ == "__main__":
    main()
