import optuna
from common import adaptive_client, answer
from optuna_integration import DaskStorage


def objective(trial):
    return (trial.suggest_int("x", -5, 5) - 2) ** 2


if __name__ == "__main__":
    with adaptive_client() as client:
        study = optuna.create_study(storage=DaskStorage())
        for x in range(-5, 6):
            study.enqueue_trial({"x": x})
        runs = [client.submit(study.optimize, objective, n_trials=1, pure=False) for _ in range(11)]
        client.gather(runs)
        answer([study.best_params, sorted(trial.value for trial in study.trials)])
