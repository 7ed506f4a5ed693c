"""The bundled suites. Each folder holds all that its benchmark needs."""
