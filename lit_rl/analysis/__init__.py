"""What is done with trained policies and their run folders."""
