"""Train an English-Czech pair with monolingual text, and publish it to a local hub.

Give --data DIR, a folder with train.en, train.cs, dev.*, test.*, mono.cs and mono.en. Without it, a synthetic demo
runs offline. Every option of `hf-semisup train` works here. --study repeats Bojar and Tamchyna's comparison of a
language model, synthetic pairs and back-off, beside our default method.
"""

from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.cli.recipe import Job, command_line
from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH
from hf_semisup.experiments.run import existing_pair, publish_and_report
from hf_semisup.experiments.study import study


def train(job: Job) -> None:
    args = SemiSupervisedConfig(**job.options)
    pair = existing_pair(job.files, args)  # those of --forward_model and --reverse_model, or of a resumed run
    text = TrainingText.from_options(job.files, args.output_dir)  # the pairs, dev and test sets, and monolingual text
    if pair is None:
        pair = TranslationPair.from_scratch(text, *text.languages, seed=args.seed, **job.files.new_model_options)

    trainer = SemiSupervisedTrainer(model=pair, args=args, train_dataset=text)
    trainer.note = job.note
    trainer.train()
    publish_and_report(trainer)


if __name__ == "__main__":
    with command_line(__doc__, ENGLISH_CZECH, has_study=True) as job:
        if job.is_study:
            study(job.files, job.options, job.note)
        else:
            train(job)
