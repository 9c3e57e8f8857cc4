"""The ground floor: what every other part builds on. Importing it imports no torch."""
