# Any task of reasoning-gym: set data.task, and its settings as +data.options.NAME=VALUE.
name: reasoning_gym
