# Word problems of one or two steps, without those that ASDiv or SVAMP shares. The rest are held out for validation.
name: mawps
size: 1300
