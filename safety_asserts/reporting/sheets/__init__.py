"""Sheets of replies for people to label: a page, a workbook or a CSV file."""
