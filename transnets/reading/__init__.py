"""Review files and pair files, as users have them, to Arrow tables."""
