"""The audit inside a rank. It reads, and never draws a random number or calls a collective."""
