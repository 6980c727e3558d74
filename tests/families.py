"""Tiny checkpoints of each family, with the family's own tokenizer class."""

import io
import json

import sentencepiece
import transformers
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from tests.tiny import random_model


def _segmenter(path, sentences, kind="unigram", **ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type=kind,
        vocab_size=400,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
        **ids,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(len(processor))]


def _vocabulary(path, pieces):
    path.write_text(json.dumps({piece: index for index, piece in enumerate(dict.fromkeys(pieces))}))
    return str(path)


def _tokenizer(family, folder, sources, targets):
    if family in ("opus", "opus-separate"):
        pieces = [_segmenter(folder / f"{name}.spm", text) for name, text in (("source", sources), ("target", targets))]
        files = [str(folder / "source.spm"), str(folder / "target.spm")]
        if family == "opus":
            joint = _vocabulary(folder / "vocab.json", ["</s>", "<unk>", *pieces[0], *pieces[1], "<pad>"])
            return transformers.MarianTokenizer(*files, joint)
        names = ("vocab.json", "target_vocab.json")
        own = [
            _vocabulary(folder / name, ["</s>", "<unk>", "<pad>", *one])
            for name, one in zip(names, pieces, strict=True)
        ]
        return transformers.MarianTokenizer(*files, *own, separate_vocabs=True)
    text = [*sources, *targets, "translate Chinese to English: into zh en"]
    if family == "m2m100":
        pieces = _segmenter(folder / "sentencepiece.bpe.model", text, "bpe")
        vocabulary = _vocabulary(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *pieces])
        files = vocabulary, str(folder / "sentencepiece.bpe.model")
        languages = list(transformers.M2M100Tokenizer(*files).lang_token_to_id)
        return transformers.M2M100Tokenizer(*files, extra_special_tokens=languages)
    if family == "bart":
        return transformers.BartTokenizer().train_new_from_iterator([text], 700, show_progress=False)
    if family in ("t5", "mt5"):
        _segmenter(folder / "spiece.model", text, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        return transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    _segmenter(folder / "sentencepiece.bpe.model", text, "bpe" if family == "nllb" else "unigram")
    if family == "nllb":
        return transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=FAIRSEQ_LANGUAGE_CODES)
    return transformers.MBart50Tokenizer.from_pretrained(folder)


ARCHITECTURES = {
    "opus": "marian",
    "opus-separate": "marian",
    "m2m100": "m2m_100",
    "nllb": "m2m_100",
    "mbart50": "mbart",
    "bart": "bart",
    "t5": "t5",
    "mt5": "mt5",
}


def write_checkpoint(family, folder, sources, targets, **overrides):
    work = folder.with_name(f"{folder.name}-segmenters")
    work.mkdir(parents=True)
    tokenizer = _tokenizer(family, work, sources, targets)
    sizes = {"vocab_size": max([len(tokenizer), *(1 + n for n in getattr(tokenizer, "lang_code_to_id", {}).values())])}
    if family == "opus-separate":
        sizes = {"vocab_size": len(tokenizer.encoder), "decoder_vocab_size": len(tokenizer.target_encoder)}
        sizes["share_encoder_decoder_embeddings"] = False
    if family.startswith("opus"):
        sizes["decoder_start_token_id"] = tokenizer.pad_token_id
    if "t5" not in family:
        sizes["init_std"] = 0.05
    random_model(ARCHITECTURES[family], tokenizer, **sizes | overrides).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
