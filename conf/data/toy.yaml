# Add five digits.
name: toy
size: 1800
