import math
from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.geo.drafts import Problem
from tidemill.geo.planners.thrift.gaps import Gaps
from tidemill.geo.planners.thrift.haste import Haste
from tidemill.geo.plans import Plan
from tidemill.model.prices import HOUR


class Job:
    def __init__(self, system, submission):
        self.problem = Problem(system, submission)
        self.haste = Haste(system, submission.graph)
        n = len(submission.graph)
        self.order = np.lexsort((-self.haste.ranks, self.haste.layers)).tolist()
        self.vms, self.starts, self.finishes = [0] * n, [math.inf] * n, [math.inf] * n
        self.deadline = submission.deadline


class Rates:
    def __init__(self, system, now, end, theta, q, step=600.0):
        first = now // step * step
        times = first + step * np.arange(int((end - first) // step) + 2)
        prices = np.array([[c.prices.at(t) for t in times] for c in system.centres])
        rates = prices[system.centre_of] * system.power[:, None] / 3.6e6
        per = rates / system.speed[:, None]
        ref = np.quantile(per, q, axis=0)
        toll = np.maximum(ref - per, 0) * system.speed[:, None] * theta
        toll[:, 0] = 0
        toll[:, 1] *= .6
        rates = rates + toll
        self.rates = np.ascontiguousarray(rates.T)
        self.axis = step * np.arange(rates.size + 1)
        self.totals = step * np.concatenate([[0.0], rates.cumsum()])
        self.shift = step * len(times) * np.arange(len(rates)) - first
        self.drops = times[1:][(np.diff(prices, axis=1) < 0).any(axis=0)].tolist()
        self.prices = prices



import heapq
class Thrift:
    def __init__(self, system, seed, kappa=1.5, theta=0.0, q=0.5, revisit=0, eps=0.002, margin=1.0, mix=0.0, fit=0.0, quant=1e-9, big=0.0, pure=False):
        self.system = system
        self.__dict__.update(locals())
        self.live = []

    def plan(self, batch, now):
        self.live = [j for j in self.live if max(j.finishes) > now]
        new = [Job(self.system, s) for s in batch]
        again = [j for j in self.live if j.deadline - now > self.revisit and max(j.starts) >= now]
        rates = Rates(self.system, now, max(j.deadline for j in new + again), self.theta, self.q)
        best = None
        for jobs, margin in ((new + again, self.margin), (new + again, 1.5), (new, 1.5), (new + again, 3), (new, 100)):
            r = self.attempt(jobs, rates, now, margin)
            if best is None or r[0] < best[0]:
                best = r
            if best[0] == 0:
                break
        for job, (job.vms, job.starts, job.finishes, *_) in best[1].items():
            yield Plan(job.problem.submission, job.vms, job.starts)
        self.live += new

    def attempt(self, jobs, rates, now, margin):
        runs = [
            (v, s, f)
            for j in self.live
            for v, s, f in zip(j.vms, j.starts, j.finishes)
            if f > now and (s < now or j not in jobs)
        ]
        v, s, f = np.array(runs).reshape(-1, 3).T
        gaps = Gaps.around(len(self.system.speed), now, v.astype(np.intp), s, f)
        st = {}
        heap = []
        def push(n, task, ready):
            job = jobs[n]
            lim = st[job][6][task]
            heapq.heappush(heap, (max(now, ready) // self.quant * self.quant + self.mix * lim - self.big * job.problem.graph.work[task], lim, -job.problem.graph.work[task], n, task, max(now, ready)))
        for n, job in enumerate(jobs):
            problem = job.problem
            price = max(np.abs(np.sort(problem.tariff.prices[:, :-1].mean(axis=1))[:2]).mean(), 1e-6)
            xs = job.deadline - job.haste.seconds[:, ::-1]
            ys = job.haste.joules[:, ::-1] * (self.kappa * price / 3.6e6)
            limits = (job.deadline - job.haste.seconds[:, 0] * margin).tolist()
            waiting = [sum(job.starts[p] >= now for p in ps) for ps in problem.graph.parents]
            st[job] = list(job.vms), list(job.starts), list(job.finishes), [problem.server_of[v] for v in job.vms], xs, ys, limits, waiting, price * 40 / 3.6e6
            for task, w in enumerate(waiting):
                if not w and job.starts[task] >= now:
                    push(n, task, max([job.finishes[p] for p in problem.graph.parents[task]], default=now))
        while heap:
            *_, n, task, ready = heapq.heappop(heap)
            job = jobs[n]
            problem = job.problem
            vms, starts, finishes, servers, xs, ys, limits, waiting, unit = st[job]
            limit = limits[task]
            dur = problem.durations(task, servers)[gaps.vms]
            s = np.maximum(gaps.begins, ready)
            latest = np.minimum(gaps.ends, limit) - dur
            (ok,) = (s <= latest).nonzero()
            if not len(ok):
                f = s + dur
                f[f > gaps.ends] = np.inf
                ok = f.argmin(keepdims=True)
                latest = s
            s, dur = s[ok], dur[ok]
            shift = rates.shift[gaps.vms[ok]]
            drops = [d for d in rates.drops if ready < d < limit]
            if drops:
                s = np.maximum(s, np.minimum(np.array([ready, *drops])[:, None], latest[ok]))
            f = s + dur
            cost = np.interp(f + shift, rates.axis, rates.totals) - np.interp(s + shift, rates.axis, rates.totals)
            score = cost + np.interp(f, xs[task], ys[task]) + (self.eps * unit * (problem.graph.work[task] / 1000 if self.pure else 1)) * f
            if self.fit:
                score += self.fit * unit * np.minimum(s - gaps.begins[ok], 600)
            k = score.argmin()
            gap = ok[k % len(ok)]
            start, finish = s.item(k), f.item(k)
            vm = gaps.vms.item(gap)
            gaps.occupy(gap, start, finish)
            vms[task], starts[task], finishes[task], servers[task] = vm, start, finish, problem.server_of[vm]
            for child in problem.graph.children[task]:
                waiting[child] -= 1
                if not waiting[child]:
                    push(n, child, max([finishes[p] for p in problem.graph.parents[child]]))
        return sum(max(st[j][2]) > j.deadline + 1e-7 or 0 for j in jobs) + sum(max(j.finishes) > j.deadline + 1e-7 for j in self.live if j not in jobs), st
