# Generated word problems of one addition or subtraction.
name: stories
size: 1500
