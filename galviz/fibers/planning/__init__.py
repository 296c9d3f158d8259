"""The class-level problem: how many galaxies of each class each fiber takes."""
