"""The formats of volumes that other programs wrote, and what they say of their axes."""
