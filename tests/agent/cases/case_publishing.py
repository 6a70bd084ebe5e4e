"""When the report is sent, and what it must not hold."""

from agent.base import records
from agent.monitor.publisher import Publisher
from agent.monitor.report import Report
from support import MachineCase


class Publishing(MachineCase):
    def setUp(self):
        super().setUp()
        self.install("node")
        self.write("/dev/ttyS0", "")
        self.sent, self.status = [], 200
        self.patch("agent.monitor.publisher._put", lambda text: self.sent.append((self.clock.now, text)) or self.status)
        self.publisher = Publisher(self.machine)

    def test_never_more_than_five_reports_a_minute_even_across_restarts(self):
        for self.clock.now in range(100, 400):
            Publisher(self.machine).publish(Report(self.machine, "failed", "x", "code-{}".format(self.clock.now)))
        times = [moment for moment, _ in self.sent]
        self.assertGreater(len(times), 20)
        self.assertGreater(min(later - earlier for earlier, later in zip(times, times[5:])), 60)

    def test_a_write_that_is_throttled_with_503_counts_against_the_limit(self):
        self.status = 503
        for self.clock.now in range(100, 400):
            self.publisher.publish(Report(self.machine, "ready"))
        times = [moment for moment, _ in self.sent]
        self.assertGreater(min(later - earlier for earlier, later in zip(times, times[5:])), 60)

    def test_progress_leaves_room_for_a_change_of_state(self):
        for self.clock.now in range(100, 150):
            self.publisher.publish(Report(self.machine, "booting", "x", "-", str(self.clock.now)))
        self.assertTrue(self.publisher.publish(Report(self.machine, "ready")))

    def test_the_start_of_a_renewal_is_news(self):
        sent = [self.publisher.publish(Report(self.machine, state)) for state in ("ready", "updating")]
        self.assertEqual(sent, [True, True])

    def test_the_end_of_an_update_is_news_and_its_start_is_not(self):
        self.write("/var/lib/trustygen/trial", "next former")
        sent = [self.publisher.publish(Report(self.machine, state)) for state in ("ready", "updating", "ready")]
        self.write("/var/lib/trustygen/current", "next")
        sent.append(self.publisher.publish(Report(self.machine, "ready")))
        records.record(self.machine, "kube-update", "failed", "update-refused", "no")
        sent.append(self.publisher.publish(Report(self.machine, "ready")))
        self.assertEqual(sent, [True, False, False, True, True])

    def test_an_unchanged_report_is_a_heartbeat(self):
        heartbeat = self.machine.number("MONITOR_HEARTBEAT")
        for self.clock.now in range(3 * heartbeat):
            self.publisher.publish(Report(self.machine, "ready"))
        self.assertEqual(len(self.sent), 3)

    def test_the_console_carries_it_when_the_metadata_server_will_not(self):
        self.status = 403
        self.publisher.publish(Report(self.machine, "ready"))
        shown = [line for line in self.read("/dev/ttyS0").splitlines() if line.startswith("trustygen| ")]
        self.assertEqual([line.partition(" ")[2] for line in shown], self.sent[0][1].splitlines())

    def test_a_secret_that_a_users_job_printed_is_masked(self):
        self.store_secrets({"user.login": '{"auth": "dXNlcjpwYXNz"}\n'})
        self.publisher.publish(Report(self.machine, "failed", "warm", "job-failed", "refused dXNlcjpwYXNz"))
        self.assertIn("refused [redacted]", self.sent[0][1])
        self.assertNotIn("dXNlcjpwYXNz", self.sent[0][1] + self.read("/dev/ttyS0") + self.read("/log"))
