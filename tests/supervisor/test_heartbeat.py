from pretrain.supervisor.heartbeat import HangWatch, Heartbeat


def training():
    heart = Heartbeat()
    heart.enter_attempt()
    heart.set_training(True)
    return heart


def seconds_until_hang(heart, frozen=False, ticks=range(5000)):
    watch = HangWatch([heart], 10, 0)
    return next((now for now in ticks if watch.hangs(now, frozen)), None)


def test_silence_is_a_hang_and_long_work_gets_an_hour_more():
    heart = training()
    assert seconds_until_hang(heart) == 11
    with heart.excused():
        assert seconds_until_hang(heart) == 3611
        assert seconds_until_hang(heart, frozen=True) == 11


def test_start_up_may_take_any_time():
    assert seconds_until_hang(Heartbeat()) is None


def test_a_job_that_the_scheduler_suspends_does_not_hang():
    assert seconds_until_hang(training(), ticks=[0, 1, 5000, 5001]) is None


def test_a_rank_that_beats_does_not_hang():
    heart = training()
    watch = HangWatch([heart], 10, 0)
    for now in range(100):
        if now % 9 == 0:
            heart.beat()
        assert not watch.hangs(now, False)
