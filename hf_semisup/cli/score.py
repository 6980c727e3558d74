"""`hf-semisup score`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from unicodedata import is_normalized

from hf_semisup.corpus.lines import read_aligned
from hf_semisup.evaluation.scores import METRIC_NAMES, score, signatures


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "hf-semisup score",
        description="Score translations with sacreBLEU. Of several files, each is tested against the first.",
    )
    parser.add_argument("hypotheses", nargs="+", type=Path, metavar="HYP", help="Translations, one a line.")
    parser.add_argument("--refs", nargs="+", type=Path, required=True, metavar="REF", help="A file for each reference.")
    parser.add_argument("--lang", required=True, help="Language of the translations. It chooses BLEU's tokenizer.")
    parser.add_argument("--lowercase", action="store_true", help="Ignore letter case.")
    parser.add_argument("--encoding", default="utf-8", help="Encoding of all the files.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    args = parser.parse_args(arguments)

    count = len(args.hypotheses)
    files = list(map(list, zip(*read_aligned(args.hypotheses + args.refs, args.encoding), strict=True)))
    references = list(zip(*files[count:], strict=True))
    for path, texts in zip(args.hypotheses + args.refs, files, strict=True):
        if odd := sum(not is_normalized("NFC", text) for text in texts):
            cure = "which sacreBLEU does not match with composed ones. Convert all the files to NFC for a fair score"
            print(f"notice: {path} has {odd:,} lines with decomposed characters, {cure}.", file=sys.stderr)
    if count == 1:
        found = score(files[0], references, args.lang, args.lowercase)
        lines = (f"{label} {found[key]:.2f}  {found[f'{key}_signature']}" for key, label in METRIC_NAMES.items())
        print(json.dumps(found) if args.json else "\n".join(lines))
        return

    from hf_semisup.evaluation.significance import bootstrap_scores  # numpy and rich would slow the common case
    from hf_semisup.evaluation.tables import SIGNIFICANCE_NOTE, significance_table

    systems = dict(zip(map(str, args.hypotheses), files, strict=False))
    baselines = [str(args.hypotheses[0])]
    compared = bootstrap_scores(systems, baselines, references, args.lang, args.lowercase)
    signed = signatures(args.lang, references, args.lowercase)
    if args.json:
        rows = {name: {key: asdict(one) for key, one in row.items()} for name, row in compared.items()}
        print(json.dumps({"systems": rows} | signed))
    else:
        significance_table("Scores", compared, baselines).print()
        print(SIGNIFICANCE_NOTE, *signed.values(), sep="\n")
