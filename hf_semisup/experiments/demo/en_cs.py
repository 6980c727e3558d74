"""A toy English-Czech grammar. Its Czech has more forms than a small parallel text shows."""

import random

from hf_semisup.corpus.parallel import Pair
from hf_semisup.experiments.demo.grammar import Grammar, entries

# Every noun is feminine and declines like "žena", so a stem is all that it needs.
_PEOPLE = entries(
    "učitelk/teacher, doktork/doctor, studentk/student, kuchařk/cook, řidičk/driver, sousedk/neighbour, "
    "zpěvačk/singer, malířk/painter, právničk/lawyer, novinářk/journalist, královn/queen, sestr/sister"
)
_THINGS = entries(
    "knih/book, map/map, lamp/lamp, tužk/pencil, tašk/bag, váz/vase, misk/bowl, kytar/guitar, bund/jacket, "
    "kamer/camera, dek/blanket, lopat/shovel, pohovk/sofa, vidličk/fork"
)
_QUALITIES = entries("červen/red, modr/blue, zelen/green, čern/black, bíl/white, levn/cheap, čist/clean, těžk/heavy")
_AGES = entries("mlad/young, star/old, vesel/cheerful, unaven/tired, chytr/clever, bohat/rich")
# The past's stem, the future's singular and plural, and the English verb and its past.
_VERBS = entries(
    "koupil/koupí/koupí/buy/bought, prodal/prodá/prodají/sell/sold, schoval/schová/schovají/hide/hid, "
    "opravil/opraví/opraví/mend/mended, umyl/umyje/umyjí/wash/washed, ukradl/ukradne/ukradnou/steal/stole, "
    "vybral/vybere/vyberou/choose/chose, našl/najde/najdou/find/found"
)
_PAST = entries("včera/yesterday, loni/last year, minulý týden/last week")
_FUTURE = entries("zítra/tomorrow, příští rok/next year, příští týden/next week")
_PREPOSITIONS = entries("pro/for/accusative, před/in front of/instrumental, za/behind/instrumental")
# The endings of the adjective and the noun, in the singular and the plural.
_ENDINGS = {
    "nominative": (("á", "a"), ("é", "y")),
    "accusative": (("ou", "u"), ("é", "y")),
    "instrumental": (("ou", "ou"), ("ými", "ami")),
}


def _phrase(generator: random.Random, nouns: list[list[str]], adjectives: list[list[str]], case: str) -> Pair:
    noun, is_plural = generator.choice(nouns), generator.random() < 0.3
    adjective_ending, ending = _ENDINGS[case][is_plural]
    english, czech = noun[1] + "s" * is_plural, noun[0] + ending
    if generator.random() < 0.4:
        adjective = generator.choice(adjectives)
        english, czech = f"{adjective[1]} {english}", f"{adjective[0]}{adjective_ending} {czech}"
    return f"the {english}", czech


def _sentence(generator: random.Random) -> Pair:
    is_past = generator.random() < 0.5
    time, verb = generator.choice(_PAST if is_past else _FUTURE), generator.choice(_VERBS)
    subject = _phrase(generator, _PEOPLE, _AGES, "nominative")
    thing = _phrase(generator, _THINGS, _QUALITIES, "accusative")
    is_plural = subject[1].endswith("y")
    english = [subject[0], verb[4] if is_past else f"will {verb[3]}", thing[0]]
    czech = [subject[1], time[0], verb[0] + "ay"[is_plural] if is_past else verb[1 + is_plural], thing[1]]
    if generator.random() < 0.5:
        preposition = generator.choice(_PREPOSITIONS)
        other = _phrase(generator, _PEOPLE, _AGES, preposition[2])
        english, czech = [*english, preposition[1], other[0]], [*czech, preposition[0], other[1]]
    return " ".join([*english, time[1]]).capitalize() + ".", " ".join(czech).capitalize() + "."


ENGLISH_CZECH = Grammar(("en", "cs"), _sentence)
