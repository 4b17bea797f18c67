import pytest

from ablate.system.errors import AblateError
from ablate.tasks.readers.text import decode

WESTERN = [
    "Janet’s café sells “¾ of a pie” for €5 – or £4… What is 3×½ ÷ 2 at 20°C, in m² and x³y?",
    "Wie groß ist die Größe der Fläche? „Äpfel“ kosten 5 €, „süß“ ist übrig.",
    "Où est l’élève ? À côté, il a créé « un cœur » à 3 €.",
    "¿Cuántos años tiene el niño? ¡Ánimo! É a 1ª solução, NÃO é? Søren har én ø.",
]
FOREIGN = [
    ("gbk", "小明有三个苹果，他又买了五个，现在一共有多少个苹果？"),
    ("cp932", "太郎はりんごを三つ持っています。全部でいくつですか。"),
    ("cp949", "철수는 사과를 세 개 가지고 있습니다. 모두 몇 개입니까?"),
    ("cp1251", "Маше дали три яблока, и она купила ещё пять. Сколько яблок стало?"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_is_read_with_or_without_a_mark(encoding, mark):
    text = f"question,answer\n{FOREIGN[0][1]},8\n"
    assert read((mark + text).encode(encoding)) == text


def test_a_mark_outranks_the_setting():
    assert read("é".encode("utf-8-sig"), "gbk") == read("é".encode("utf-32"), "gbk") == "é"


@pytest.mark.parametrize("text", WESTERN)
def test_windows_1252_needs_no_setting(text):
    assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize(("encoding", "text"), FOREIGN)
def test_another_encoding_is_refused_with_the_setting_that_reads_it(encoding, text):
    raw = f"question,answer\n{text},8\n".encode(encoding)
    with pytest.raises(AblateError, match=rf"a.csv, line 2: .* set data.encoding={encoding}\."):
        read(raw)
    assert text in read(raw, encoding)


@pytest.mark.parametrize(("encoding", "text"), FAINTLY_FOREIGN)
def test_a_few_foreign_characters_are_not_read_as_windows_1252(encoding, text):
    with pytest.raises(AblateError, match=r"a\.csv, line 2"):
        read(f"question,answer\n{text},8\n".encode(encoding))


@pytest.mark.parametrize(
    ("raw", "encoding", "message"),
    [
        ("é\nü\n".encode() + b"caf\xe9\n", None, "line 3: the text is not valid utf-8"),
        ("a\nJanet’".encode()[:-1], None, "line 2"),
        ("a\nb\nc".encode("utf-16")[:-1], None, "line 3: the text is not valid utf-16"),
        (b"a,b\r1,2" + bytes(500), None, "line 2: there is a zero byte"),
        (b"a\n\xe9", "utf-8", "line 2: .* Correct data.encoding"),
        (b"a", "ansii", "data.encoding=ansii is not an encoding"),
    ],
)
def test_damage_is_refused_with_its_line(raw, encoding, message):
    with pytest.raises(AblateError, match=message):
        read(raw, encoding)
