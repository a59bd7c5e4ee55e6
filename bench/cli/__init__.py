"""The commands. Each imports its machinery only when it runs, so that start-up stays short."""
