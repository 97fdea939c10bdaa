import mlflow

mlflow.set_tracking_uri("sqlite:///results/mlflow.db")
runs = mlflow.search_runs(
    experiment_names=["dsgd"],
    filter_string="tags.dsgd.sweep = 'budget' AND params.optimizer.lr = '1.0'",
)
table = runs.pivot(index="tags.dsgd.variant", columns="params.seed", values="metrics.val/accuracy")
print(table)
