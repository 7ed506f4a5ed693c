"""Allure: its results, written from run folders, and the single-file report that its command builds."""
