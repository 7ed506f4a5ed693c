"""Reading what users bring: text, tables, folders and images."""
