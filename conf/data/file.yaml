# Your own problems: set data.path.
name: file
