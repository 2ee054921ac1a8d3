"""What a user asks for, as lists of stages. These are the Python verbs."""
