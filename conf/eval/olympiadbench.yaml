# OlympiadBench: 675 maths problems in English, without figures.
benchmarks: [olympiadbench]
