# Reach a target from three or four numbers.
name: countdown
size: 1800
