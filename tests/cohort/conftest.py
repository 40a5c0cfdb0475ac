from tests.prediction.conftest import project as project
