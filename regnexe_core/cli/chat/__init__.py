"""`regnexe chat`, and the prompts for approvals and questions, which other commands use too."""
