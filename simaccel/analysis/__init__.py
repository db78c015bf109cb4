"""Results, energy and area, and how they are shown."""
