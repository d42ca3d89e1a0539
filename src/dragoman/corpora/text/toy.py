"""A toy English-German corpus from a small grammar, in which word order, numbers and times really differ."""

from random import Random


def _table(text: str) -> list[list[str]]:
    return [row.split() for row in text.split(",")]


# English, German, gender; for things, the German plural too.
PEOPLE = _table("""man Mann m, teacher Lehrer m, doctor Arzt m, baker Bäcker m, woman Frau f,
    singer Sängerin f, queen Königin f, child Kind n, girl Mädchen n""")
THINGS = _table("""table Tisch m Tische, chair Stuhl m Stühle, ball Ball m Bälle, hat Hut m Hüte,
    lamp Lampe f Lampen, bag Tasche f Taschen, bottle Flasche f Flaschen, book Buch n Bücher,
    car Auto n Autos, picture Bild n Bilder""")
TRAITS = _table("old alt, young jung, tired müd, clever klug")
LOOKS = _table("red rot, green grün, small klein, big groß, new neu")
# English base and past; German stem and participle.
VERBS = _table("""buy bought kauf gekauft, sell sold verkauf verkauft, bring brought bring gebracht,
    order ordered bestell bestellt, hide hid versteck versteckt, need needed brauch gebraucht,
    get got bekomm bekommen, draw drew mal gemalt""")
# The German forms are for I, for he or she, and for we.
HAVE = ("habe", "hat", "haben")
MODALS = {
    "can": ("kann", "kann", "können"),
    "must": ("muss", "muss", "müssen"),
    "will": ("werde", "wird", "werden"),
}
PRONOUNS = [("I", "ich", 0), ("he", "er", 1), ("she", "sie", 1), ("we", "wir", 2)]
CONJUNCTIONS = _table("because weil, although obwohl")
DAYS = _table("Monday Montag, Tuesday Dienstag, Friday Freitag, Sunday Sonntag")
SMALL_NUMBERS = _table("""zero null, one ein, two zwei, three drei, four vier, five fünf, six sechs,
    seven sieben, eight acht, nine neun, ten zehn, eleven elf, twelve zwölf""")
TENS = _table("twenty zwanzig, thirty dreißig, forty vierzig, fifty fünfzig, sixty sechzig")
# By case and gender: the definite article, the indefinite one, and the adjective's ending after each.
DECLENSION = {
    "nominative": {"m": "der ein e er", "f": "die eine e e", "n": "das ein e es"},
    "accusative": {"m": "den einen en en", "f": "die eine e e", "n": "das ein e es"},
    "dative": {"m": "dem einem en en", "f": "der einer en en", "n": "dem einem en en"},
}


def toy_corpus(size: int, seed: int) -> list[tuple[str, str]]:
    """`size` distinct English sentences of 5 to 16 words, each with its one German translation."""
    random = Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < size:
        english, german = (" ".join(text.split()) for text in _sentence(random))
        if all(5 <= len(text.split()) <= 16 for text in (english, german)):
            pairs[f"{english[0].upper()}{english[1:]}."] = f"{german[0].upper()}{german[1:]}."
    return list(pairs.items())


def _sentence(random: Random) -> tuple[str, str]:
    shape = random.choice(["plain", "plain", "time first", "reason last", "reason first"])
    if shape == "plain":
        return _clause(random, "second", extras=0.6)
    if shape == "time first":
        time, clause = _time(random), _clause(random, "first", extras=0.3, timed=False)
        return f"{time[0]} {clause[0]}", f"{time[1]} {clause[1]}"
    because, weil = random.choice(CONJUNCTIONS)
    reason = _clause(random, "last", extras=0.1)
    if shape == "reason last":
        main = _clause(random, "second", extras=0.1)
        return f"{main[0]} {because} {reason[0]}", f"{main[1]}, {weil} {reason[1]}"
    main = _clause(random, "first", extras=0.1)
    return f"{because} {reason[0]}, {main[0]}", f"{weil} {reason[1]}, {main[1]}"


def _clause(random: Random, verb_place: str, extras: float, timed: bool = True) -> tuple[str, str]:
    """A clause whose finite German verb comes first, second or last. `extras` is the chance of a time."""
    if random.random() < 0.4:
        subject, subjekt, person = random.choice(PRONOUNS)
    else:
        (subject, subjekt), person = _noun_phrase(random, PEOPLE, TRAITS, "nominative"), 1
    verb, finite, rest = _verb(random, person)
    thing = _noun_phrase(random, THINGS, LOOKS, "accusative") if random.random() < 0.65 else _several(random)
    time = _time(random) if timed and random.random() < extras else ("", "")
    company = ("", "")
    if random.random() < extras / 2:
        companion = _noun_phrase(random, PEOPLE, TRAITS, "dative")
        company = f"with {companion[0]}", f"mit {companion[1]}"
    middle = f"{time[1]} {company[1]} {thing[1]} {rest}"
    german = {
        "first": f"{finite} {subjekt} {middle}",
        "second": f"{subjekt} {finite} {middle}",
        "last": f"{subjekt} {middle} {finite}",
    }[verb_place]
    return f"{subject} {verb} {thing[0]} {company[0]} {time[0]}".strip(), german.strip()


def _verb(random: Random, person: int) -> tuple[str, str, str]:
    """The English verb, the finite German one, and the German form that closes the bracket."""
    base, past, stem, participle = random.choice(VERBS)
    tense = random.choice(["present", "past", "modal"])
    if tense == "present":
        return base + ("", "s", "")[person], stem + ("e", "t", "en")[person], ""
    if tense == "past":
        return past, HAVE[person], participle
    modal = random.choice(list(MODALS))
    return f"{modal} {base}", MODALS[modal][person], f"{stem}en"


def _noun_phrase(
    random: Random, nouns: list[list[str]], adjectives: list[list[str]], case: str
) -> tuple[str, str]:
    english, german, gender = random.choice(nouns)[:3]
    der, ein, after_der, after_ein = DECLENSION[case][gender].split()
    definite = random.random() < 0.6
    if random.random() < 0.3:
        adjective, stem = random.choice(adjectives)
        english, german = f"{adjective} {english}", f"{stem}{after_der if definite else after_ein} {german}"
    if definite:
        return f"the {english}", f"{der} {german}"
    return f"{'an' if english[0] in 'aeiou' else 'a'} {english}", f"{ein} {german}"


def _several(random: Random) -> tuple[str, str]:
    english, _, _, plural = random.choice(THINGS)
    number, zahl = random.choice(SMALL_NUMBERS[2:])
    if random.random() < 0.7:
        number, zahl = random.choice(TENS)
        if units := random.randrange(10):
            number, zahl = f"{number}-{SMALL_NUMBERS[units][0]}", f"{SMALL_NUMBERS[units][1]}und{zahl}"
    return f"{number} {english}s", f"{zahl} {plural}"


def _time(random: Random) -> tuple[str, str]:
    hour = random.randint(1, 12)
    english, german = SMALL_NUMBERS[hour]
    # "Halb vier" is half way to four. One is "ein" before "Uhr", and "eins" alone.
    this_hour, next_hour = ("eins" if h == 1 else SMALL_NUMBERS[h][1] for h in (hour, hour % 12 + 1))
    day, tag = random.choice(DAYS)
    half_past = (f"at half past {english}", f"um halb {next_hour}")
    quarter_to = (f"at quarter to {english}", f"um Viertel vor {this_hour}")
    on_the_hour = (f"at {english} o'clock", f"um {german} Uhr")
    return random.choice([half_past, half_past, quarter_to, on_the_hour, (f"on {day}", f"am {tag}")])
