"""A toy Chinese-English grammar."""

import random
from typing import Any

from hf_semisup.corpus.parallel import Pair
from hf_semisup.experiments.demo.grammar import Grammar, entries

_PEOPLE = entries(
    "老师/teacher, 医生/doctor, 学生/student, 农民/farmer, 司机/driver, 厨师/cook, 护士/nurse, 律师/lawyer, "
    "画家/painter, 歌手/singer, 邻居/neighbour, 士兵/soldier, 工人/worker, 记者/reporter, 船长/captain, 国王/king"
)
_VERBS = entries(
    "买/buy/bought, 卖/sell/sold, 借/borrow/borrowed, 洗/wash/washed, 偷/steal/stole, 藏/hide/hid, "
    "搬/move/moved, 修/mend/mended, 扔/throw/threw, 拿/take/took, 送/deliver/delivered, 选/choose/chose"
)
_THINGS = entries(
    "本/书/book, 把/椅子/chair, 张/桌子/table, 辆/汽车/car, 顶/帽子/hat, 件/衬衫/shirt, 个/杯子/cup, 支/铅笔/pencil, "
    "台/电脑/computer, 张/地图/map, 条/裙子/skirt, 个/碗/bowl, 盏/灯/lamp, 把/钥匙/key, 条/毛巾/towel, 个/篮子/basket, "
    "面/镜子/mirror, 架/钢琴/piano, 个/瓶子/bottle, 扇/门/door"
)
_QUALITIES = entries(
    "红色/red, 蓝色/blue, 绿色/green, 黑色/black, 白色/white, 漂亮/pretty, 便宜/cheap, 干净/clean, 奇怪/strange, "
    "沉重/heavy"
)
_NUMBERS = entries("一/one, 两/two, 三/three, 四/four, 五/five, 六/six, 七/seven, 八/eight")
_PLACES = entries(
    "市场/at the market, 学校/at school, 厨房/in the kitchen, 公园/in the park, 车站/at the station, "
    "城里/in town, 河边/by the river, 机场/at the airport"
)
_PAST = entries("昨天/yesterday, 上周/last week, 去年/last year, 刚才/just now")
_FUTURE = entries("明天/tomorrow, 下周/next week, 明年/next year, 今晚/tonight")


def _sentence(generator: random.Random) -> Pair:
    """Chinese puts time and place before the verb. English puts them last, and marks tense and number."""
    pick = generator.choice
    is_past = generator.random() < 0.5
    time, person, verb = pick(_PAST if is_past else _FUTURE), pick(_PEOPLE), pick(_VERBS)
    number, (measure, thing_zh, thing_en) = pick(_NUMBERS), pick(_THINGS)
    quality = pick(_QUALITIES) if generator.random() < 0.6 else None
    place = pick(_PLACES) if generator.random() < 0.6 else None
    chinese: list[Any] = [
        *(person[0], time[0], "" if is_past else "会", place and f"在{place[0]}", verb[0], "了" if is_past else ""),
        *(number[0], measure, quality and f"{quality[0]}的", thing_zh),
    ]
    english: list[Any] = [
        *("The", person[1], verb[2] if is_past else f"will {verb[1]}", number[1], quality and quality[1]),
        *(thing_en if number[1] == "one" else f"{thing_en}s", place and place[1], time[1]),
    ]
    return "".join(filter(None, chinese)) + "。", " ".join(filter(None, english)) + "."


CHINESE_ENGLISH = Grammar(("zh", "en"), _sentence)
