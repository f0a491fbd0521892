"""A finished run as users call it, with their own ids, tables and files."""
