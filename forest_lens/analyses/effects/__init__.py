"""What is the effect, and what interacts?"""
