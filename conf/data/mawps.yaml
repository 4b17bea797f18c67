# Word problems of one or two steps, without rewordings of ASDiv or SVAMP. The rest are held out for validation.
name: mawps
size: 900
