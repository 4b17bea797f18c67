"""Each training set and benchmark in one sentence, for the report."""

from ablate.config.environment import ENV
from ablate.config.schema import GYM

_DESCRIPTIONS = {
    "aime24": "Problems of the 2024 American Invitational Mathematics Examination.",
    "amc23": "Problems of the 2023 American Mathematics Competitions.",
    "asdiv": "Primary-school word problems of many kinds.",
    "cmath": "Primary-school word problems in Chinese.",
    "cn_middle_school": "Middle-school maths examinations in Chinese, partly multiple choice.",
    "countdown": "Puzzles in which three or four numbers must be combined to reach a target.",
    "env_calculator": "Sums of up to five digits, with a calculator that adds two at a time.",
    "env_guess": "Games of finding a digit in a few guesses.",
    "gaokao2023en": "Maths entrance examinations and contests of 2023, in English.",
    "gaokao2024": "Chinese entrance examinations of 2024, mostly multiple choice.",
    "gsm8k": "Primary-school word problems that take several steps.",
    "math": "High-school competition problems.",
    "math500": "A subset of MATH's high-school competition problems.",
    "mawps": "Word problems of one or two arithmetic steps.",
    "minerva_math": "Undergraduate science problems.",
    "mmlu_stem": "Multiple-choice questions on science, technology, engineering and maths.",
    "olympiadbench": "Maths olympiad problems without figures.",
    "stories": "Generated word problems of one addition or subtraction.",
    "svamp": "Simple word problems, reworded so that shortcuts fail.",
    "toy": "Sums of five digits, such as 7+0+6+4+9.",
    "validation": "Problems that are held out of the training set.",
}


def described(name: str) -> str:
    if name.startswith(GYM):
        return "Problems that the reasoning-gym library generates and judges."
    if name.partition("_")[0] == ENV:
        return _DESCRIPTIONS.get(name, "Problems that an environment makes from seeds.")
    source = name.removesuffix("_greedy").removesuffix("_sampled").removesuffix("_validation")
    return _DESCRIPTIONS.get(source, "The experimenter's own problems.")
