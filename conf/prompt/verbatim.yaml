# A file's prompts exactly as they stand in it, which is how TRL and verl send them.
system: null
template: '{question}'
format: boxed
verbatim: true
