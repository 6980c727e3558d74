import pytest

from hf_semisup.callbacks.schedule import UNKNOWN_STEPS, Schedule


def follow(schedule, seconds_of, steps=UNKNOWN_STEPS):
    """The time after each step, and the time that was then said to be left."""
    schedule.set_steps(steps)
    step, elapsed, times = 0, 0.0, []
    while step < schedule.ends[-1]:
        step, elapsed = step + 1, elapsed + seconds_of(step)
        schedule.record(step, elapsed)
        times.append((elapsed, schedule.seconds_left(step)))
    return times


@pytest.mark.parametrize("supervised_steps", [0, 50, 10_000, None])
@pytest.mark.parametrize("top_k_share", [1, 0.3])
def test_a_time_budget_is_met_though_the_costs_were_guessed_wrong(supervised_steps, top_k_share):
    schedule = Schedule(4, top_k_share, [1, 3, 4, 1], supervised_steps, 600)
    times = follow(schedule, lambda step: 5 if step == 0 else (0.2, 1.4, 2.9)[schedule.phase(step)])
    assert times[-1][0] == pytest.approx(600, abs=3)
    if supervised_steps != 10_000:
        assert schedule.ends[0] == supervised_steps or supervised_steps is None
        joint_time = 600 - (times[schedule.ends[0] - 1][0] if schedule.ends[0] else 0)
        assert 2.9 * (schedule.ends[2] - schedule.ends[1]) == pytest.approx(top_k_share * joint_time, abs=8)


@pytest.mark.parametrize("supervised_steps", [0, None])
def test_a_time_budget_leaves_the_closing_its_share_of_the_steps(supervised_steps):
    schedule = Schedule(4, 0.3, [1, 4, 7, 1], supervised_steps, 600, closing_share=0.1)
    times = follow(schedule, lambda step: (0.2, 0.8, 1.4, 0.2)[schedule.phase(step)])
    assert times[-1][0] == pytest.approx(600, abs=1) and schedule.is_fixed
    assert 1 - schedule.ends[2] / len(times) == pytest.approx(0.1, abs=0.01)
    assert schedule.name(len(times) - 1) == "closing" and not schedule.latents(len(times) - 1)


def test_a_time_budget_is_met_when_stored_latents_make_later_steps_cheaper():
    times = follow(Schedule(1, 1, [1, 3, 3, 1], 0, 600), lambda step: 1.0 if step < 240 else 0.8)
    assert times[-1][0] == pytest.approx(600, abs=5)


def test_the_time_left_allows_for_dearer_steps_to_come():
    schedule = Schedule(1, 1, [1, 4, 4, 1], 100)
    times = follow(schedule, lambda step: 0.1 if step < 100 else 0.45, 200)
    assert times[49][1] == pytest.approx(50 * 0.1 + 100 * 0.4)
    assert times[149][1] == pytest.approx(50 * 0.45)
