"""The parts from which random_program.py draws programs and their layouts."""
