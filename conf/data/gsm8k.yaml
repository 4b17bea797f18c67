# Problems drawn at random from the training split.
name: gsm8k
size: 1800
