"""PySC2 without StarCraft II: its own mock, and its real `SC2Env` over a scripted game."""

from unittest import mock

from pysc2 import run_configs
from pysc2.env import mock_sc2_env, sc2_env
from pysc2.lib import features
from s2clientprotocol import sc2api_pb2

SCREEN, MINIMAP, WORLD = (12, 8), (6, 4), 32
# Too large for 32 bits, as the game's are.
FIRST_TAG = 2**32 + 1
ATTACK_ABILITY, MARINE = 3674, 48


def interface(raw=False, **settings):
    if raw:
        return features.AgentInterfaceFormat(
            use_raw_actions=True,
            use_raw_units=True,
            raw_resolution=WORLD,
            max_selected_units=3,
            **settings,
        )
    sizes = features.Dimensions(screen=SCREEN, minimap=MINIMAP)
    return features.AgentInterfaceFormat(
        feature_dimensions=sizes, use_feature_units=True, **settings
    )


def agents(count):
    return [sc2_env.Agent(sc2_env.Race.terran)] * count


def mocked(players=1, **settings):
    return mock_sc2_env.SC2TestEnv(
        players=agents(players), agent_interface_format=interface(**settings)
    )


class Controller:
    """Answers for one player's game process.

    At loop `t` a player has `t` marines, the second player one more, and with a marine can attack.
    The first player wins at the loop `won_at`.
    """

    status_ended = False

    def __init__(self, player, won_at):
        self.player, self.won_at, self.loop, self.heard = player, won_at, 0, []

    def join_game(self, request):
        self.options, self.loop = request.options, 0

    def game_info(self):
        info = sc2api_pb2.ResponseGameInfo(options=self.options)
        info.start_raw.map_size.x = info.start_raw.map_size.y = WORLD
        for player in (1, 2):
            info.player_info.add(player_id=player, type=sc2api_pb2.Participant, race_requested=1)
        return info

    def actions(self, request):
        self.heard += request.actions

    def step(self, loops):
        self.loop += loops

    def observe(self, target_game_loop):
        response = sc2api_pb2.ResponseObservation()
        seen = response.observation
        seen.game_loop, seen.player_common.player_id = self.loop, self.player
        for index in range(self.loop + self.player - 1):
            seen.raw_data.units.add(
                tag=FIRST_TAG + index, unit_type=MARINE, health=index + 1, is_on_screen=True
            )
        if seen.raw_data.units:
            seen.abilities.add(ability_id=ATTACK_ABILITY, requires_point=True)
        if self.loop == self.won_at:
            response.player_result.add(player_id=1, result=sc2api_pb2.Victory)
            response.player_result.add(player_id=2, result=sc2api_pb2.Defeat)
        return response

    def _ignore(self, *arguments):
        pass

    create_game = save_map = leave = quit = _ignore


class Scripted(sc2_env.SC2Env):
    """All of PySC2's own code runs, down to the messages that it would send to the game."""

    def __init__(self, players=1, raw=False, won_at=None, limit=4, **settings):
        self.controllers = [Controller(player + 1, won_at) for player in range(players)]
        bot = sc2_env.Bot(sc2_env.Race.zerg, sc2_env.Difficulty.easy)
        installation = mock.Mock(map_data=lambda *arguments: b"")
        with mock.patch.object(run_configs, "get", return_value=installation):
            usual = {"map_name": "Simple64", "players": [*agents(players), bot][:2], "step_mul": 1}
            super().__init__(
                agent_interface_format=interface(raw),
                game_steps_per_episode=limit,
                **usual | ({"players": agents(1), **settings} if settings else {}),
            )

    def _launch_game(self):
        self._ports, self._controllers = [], self.controllers

    def heard(self):
        return [controller.heard for controller in self.controllers]
