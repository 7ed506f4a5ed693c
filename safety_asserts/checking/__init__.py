"""Measuring a judge against labels from people."""
