"""One module for each subcommand of `regnexe`."""
