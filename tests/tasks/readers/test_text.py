import pytest

from ablate.system.errors import AblateError
from ablate.tasks.readers.text import decode

WESTERN = [
    "Janet’s café sells “¾ of a pie” for €5 – or £4… What is 3×½ ÷ 2 at 20°C, in m² and x³y?",
    "Wie groß ist die Größe der Fläche? „Äpfel“ kosten 5 €, „süß“ ist übrig.",
    "Où est l’élève ? À côté, il a créé « un cœur » à 3 €.",
    "¿Cuántos años tiene el niño? ¡Ánimo! É a 1ª solução, NÃO é? Søren har én ø.",
]
SYMBOLS = [
    "Janet’s ducks lay 16 eggs a day.",
    "It is 5 °C at noon and 7 °C at night.",
    "Find the quotient of 16.1 ÷ 0.14.",
    "A hat costs €55, and a pen €4.",
    "Tom pays £5 for ½ a pie\n" * 50,
]
DENSE_IN_SYMBOLS = ["√2≈?", "What is −40 ÷ (−8)?"]
FOREIGN = [
    ("gbk", "小明有三个苹果，他又买了五个，现在一共有多少个苹果？"),
    ("cp932", "太郎はりんごを三つ持っています。全部でいくつですか。"),
    ("cp949", "철수는 사과를 세 개 가지고 있습니다. 모두 몇 개입니까?"),
    ("cp1251", "Маше дали три яблока, и она купила ещё пять. Сколько яблок стало?"),
    ("cp1253", "Πόσα μήλα έχει τώρα η Μαρία;"),
]
FAINTLY_FOREIGN = [
    ("gbk", "What is 3 × 4?"),
    ("gbk", "She has 5个"),
    ("gbk", "Tom’s “apples”"),
    ("big5", "一共有多少"),
    ("cp932", "What is 3 × 4?"),
    ("cp1251", "5 кг"),
    ("cp1250", "Ile jabłek mają dzieci?"),
    ("cp1250", "Kolik je pět a čtyři?"),
    ("cp1253", "Πόσα μήλα"),
    ("cp1254", "Ayşe kaç elma yer?"),
    ("mac_roman", "Janet’s café"),
    ("cp850", "Wie viele Äpfel hat René?"),
]


def read(raw, encoding=None):
    return decode(raw, encoding, "a.csv", "data.encoding")


def complaint(raw, capsys):
    """Return the refusal, or else the warning."""
    try:
        read(raw)
    except AblateError as error:
        return str(error)
    return capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_is_read_with_or_without_a_mark(encoding, mark):
    text = f"question,answer\n{FOREIGN[0][1]},8\n"
    assert read((mark + text).encode(encoding)) == text


def test_a_mark_outranks_the_setting():
    assert read("é".encode("utf-8-sig"), "gbk") == read("é".encode("utf-32"), "gbk") == "é"


@pytest.mark.parametrize("text", [*WESTERN, *SYMBOLS, *DENSE_IN_SYMBOLS, "\x1b[32mTom’s\x1b[0m", "\x1b[32m+AGE- ~{a~}"])
def test_utf_8_is_read_as_such_however_odd_its_characters(text, capsys):
    text = f"question,answer\n{text},8\n"
    assert read(text.encode()) == text
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("text", WESTERN + SYMBOLS)
def test_windows_1252_needs_no_setting(text):
    assert read(text.encode("cp1252")) == text


def test_a_guessed_encoding_is_named_in_one_warning(capsys):
    text = f"question,answer\n{WESTERN[2]},8\n"
    assert read(text.encode("cp1252")) == text
    warning = "a.csv does not look like UTF-8, and was read as cp1252. If that is wrong, set data.encoding."
    assert capsys.readouterr().err == f"Warning: {warning}\n"


@pytest.mark.parametrize(("encoding", "text"), FOREIGN)
def test_chinese_japanese_korean_russian_and_greek_need_no_setting(encoding, text):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_large_file_is_read(encoding):
    text = "What is one and one?,2\n" * 500_000 + "Janet’s café?,3\n"
    assert read(text.encode(encoding)).endswith("Janet’s café?,3\n")


@pytest.mark.parametrize(("encoding", "text"), FOREIGN + FAINTLY_FOREIGN)
def test_another_encoding_is_never_guessed_in_silence_and_the_setting_reads_it(encoding, text, capsys):
    text = f"question,answer\n{text},8\n"
    assert "set data.encoding" in complaint(text.encode(encoding), capsys)
    assert read(text.encode(encoding), encoding) == text
    assert capsys.readouterr().err == ""


def test_line_ends_and_the_marks_of_concatenated_files_are_removed():
    assert read("\ufeffa\r\n\ufeffb\rc".encode()) == "a\nb\nc"


@pytest.mark.parametrize(
    ("raw", "encoding", "message"),
    [
        ("é\nü\n".encode() + b"caf\xe9\n", None, "line 3: the text is not valid utf-8"),
        ("a\nJanet’".encode()[:-1], "utf-8", "line 2"),
        ("a\nb\nc".encode("utf-16")[:-1], None, "a.csv, line 3: the text is not valid utf-16"),
        (b"question,answer\nWhat is 2 + 2?\0,4\n", None, "line 2: there is a zero byte"),
        (b"a\n\x81 \x98 ", None, "line 2: the text is not valid .* Save the file again as UTF-8"),
        (b"a,b\r1,2" + bytes(500), None, "line 2: there is a zero byte"),
        (b"a\n\xe9", "utf-8", "line 2: .* set data.encoding to its encoding"),
        (b"a", "ansii", "data.encoding=ansii is not an encoding"),
    ],
)
def test_damage_is_refused(raw, encoding, message):
    with pytest.raises(AblateError, match=message):
        read(raw, encoding)
