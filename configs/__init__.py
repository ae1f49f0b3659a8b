"""Bundled recipes, overlays and the sbatch file."""
