"""What a suite is written with: the benchmark type, its source of data, and shared loaders and parsers."""
