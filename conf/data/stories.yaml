# Generated word problems of one or two steps.
name: stories
size: 1800
