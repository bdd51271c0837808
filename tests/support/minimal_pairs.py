"""Words that differ in one sound, for each language. A model wrote them, and a few are only possible words.

Run as a program, this prints as JSON what the espeak-ng library in use makes of them.
"""

import json

from shardwriter.text import library, voices
from shardwriter.text.styles import phonemize

PAIRS = {
    "af": "man/maan bom/boom pak/bak",
    "am": "ቃል/ካል ጠላ/ተላ ጸጋ/ሰጋ ጫነ/ቻለ",
    "an": "pero/perro casa/caza canto/cantó",
    "ar": "سيف/صيف قلب/كلب تين/طين جمل/جمال دل/ضل حرم/هرم عَلَّمَ/عَلَّمُ",
    "as": "কাল/খাল পাল/ভাল তাল/থাল",
    "az": "əl/el ol/öl qız/qaz daş/baş",
    "ba": "ҡара/ҡала бар/бәр тоҙ/тос",
    "be": "брат/браць кот/кіт быць/біць кон/конь",
    "bg": "бял/бал пет/път син/сън",
    "bn": "কাল/খাল তাল/টাল দান/ধান কাদা/কাঁদা পাতা/পাত্তা",
    "bpy": "কাল/খাল দান/ধান",
    "bs": "čar/car spavaćica/spavačica džak/đak",
    "ca": "cara/carra parla/parlà deu/déu",
    "cmn": "妈/麻/马/骂/吗 八/趴 知/资/鸡 心/星 路/绿 买/卖",
    "cs": "byt/být rada/řada pas/pás",
    "cv": "хур/хӗр сар/ҫар тӑр/тӗр",
    "cy": "tan/tân llan/lan dydd/dyn",
    "da": "læse/løse hvile/ville mile/mele",
    "de": "Stadt/Staat Hütte/Hüte schon/schön Ofen/offen",
    "el": "νόμος/νομός πότε/ποτέ θέμα/δέμα",
    "en": "ship/sheep bat/bad thin/sin full/fool",
    "eo": "ŝi/si kato/gado ĉelo/celo",
    "es": "pero/perro papa/papá hablo/habló cana/caña",
    "et": "sada/saada kala/kalla tuli/tüli lina/linna",
    "eu": "su/zu ero/erro hotz/hots",
    "fa": "بار/پار کل/گل دار/در",
    "fi": "tuli/tuuli tuli/tulli saa/sää",
    "fr": "vin/vent beau/bon rue/roue poisson/poison",
    "ga": "bó/beo fear/féar cead/céad",
    "gd": "bata/bàta cas/càs balach/baile",
    "grc": "λόγος/λόχος τόνος/πόνος νόμος/νομός ὄρος/ὅρος",
    "gu": "કાળ/ખાળ દાન/ધાન તાળી/ટાળી પતા/પત્તા",
    "hi": "काल/खाल कम/काम ताल/टाल दान/धान है/हैं पता/पत्ता",
    "hr": "čar/car spavaćica/spavačica džak/đak",
    "hu": "kor/kór hal/hall ör/őr",
    "ia": "casa/cata pan/van",
    "id": "bara/para sarang/saran tari/dari",
    "io": "kato/gado sho/so",
    "is": "vinur/vínur hlið/lið fara/fæla hattur/hatur",
    "it": "pala/palla caro/carro papa/papà nono/nonno fato/fatto casa/cassa",
    "ja": "おばさん/おばあさん きて/きって ビル/ビール かき/かぎ びよういん/びょういん",
    "jbo": "pa/ba ci/si",
    "ka": "კარი/ქარი პური/ფური წელი/ცელი",
    "kk": "қара/кәрі тұр/түр он/өн сан/сән",
    "kn": "ಕಲಿ/ಕಾಲಿ ಹಲ್ಲಿ/ಹಳ್ಳಿ ದನ/ಧನ",
    "ko": "달/탈 달/딸 불/뿔 살/쌀 자다/짜다 자다/차다 개/깨 개/캐 가지/가찌 거리/고리",
    "ku": "kur/kûr ser/şer dil/dîl",
    "ky": "кол/көл ток/тоок тур/түр",
    "la": "malus/mālus liber/līber anus/annus",
    "lb": "Mann/Maan Kaz/Saz Lidd/Lit",
    "lfn": "pato/bato casa/caxa",
    "lt": "kasti/kąsti sunus/sūnus šalis/žalis",
    "ltg": "kazys/kāzys sova/sava",
    "lv": "kazas/kāzas pile/pīle sals/šals",
    "mi": "keke/kēkē mana/māna whā/wā",
    "mk": "куќа/кука чин/џин",
    "ml": "കലം/കാലം പണി/പനി കര/കറ കുടി/കുട്ടി പലം/ബലം താനം/ദാനം",
    "mr": "काल/खाल दान/धान वेळ/वेल",
    "ms": "bara/para sarang/saran tari/dari",
    "nb": "tak/takk hat/hatt lys/lus",
    "nci": "toca/tōca tlalli/calli",
    "ne": "काम/खाम दान/धान ताल/टाल बास/बाँस",
    "nl": "man/maan bot/boot huis/hoes",
    "nog": "бас/баш кол/коьл",
    "or": "କାଳ/ଖାଳ ଦାନ/ଧାନ",
    "pap": "kas/gas mucha/muchá",
    "pl": "kasza/Kasia czy/ci los/łoś wieś/wiesz sad/sąd",
    "pt": "avó/avô sabia/sábia mau/mão caro/carro",
    "qu": "tanta/t'anta tanta/thanta kata/qata",
    "qya": "tar/tár nor/nór",
    "ro": "fata/fată lup/lupi var/văr",
    "ru": "мат/мать брат/брать был/бил мал/мял все/всё угол/уголь стал/сталь полка/полька",
    "si": "මල/මාල අද/ඇද කද/කඳ",
    "sjn": "nan/nân tal/dal",
    "sk": "sud/súd lak/ľak vila/víla",
    "sl": "kos/koš cena/žena",
    "smj": "guolle/guole bálle/balle",
    "sq": "pula/pulla ruaj/rruaj që/ke",
    "sr": "чар/цар спаваћица/спавачица џак/ђак kuća/kuka",
    "sv": "vit/vitt tak/tack ful/full",
    "sw": "kaa/ka pata/bata thamani/dhamani",
    "ta": "பல்/பால் வலி/வழி வலி/வளி மனம்/மணம் கரி/கறி படம்/பட்டம்",
    "te": "కల/కాల పని/పన్ని కల/కళ దనం/ధనం",
    "ti": "ቃል/ካል ጠለ/ተለ",
    "tk": "gül/gul ot/öt",
    "tr": "on/ön kır/kir dağ/da hala/hâlâ",
    "tt": "бар/бәр кул/күл",
    "ug": "ئات/ئوت قار/كار تۇز/تۈز",
    "uk": "кит/кіт стан/стань грати/ґрати",
    "ur": "کال/کھال تال/ٹال کم/کام",
    "uz": "oʻt/ot qor/kor gʻor/gor o't/ot",
    "vi": "ma/mà/má/mả/mã/mạ tam/tăm ta/tha da/đa tay/tai",
    "yue": "詩/史/試/時/市/事 三/心 巴/趴",
}
# Why these languages get no phonemes.
LOST = {
    "gn": "so'o/soo",
    "haw": "pau/paʻu",
    "ht": "se/sè",
    "hy": "սեր/սեռ",
    "mt": "qabar/għabar",
    "my": "ကာ/ကား",
    "om": "ba'e/bae",
    "pa": "ਸਤ/ਸੱਤ",
    "piqd": "qan/Qan",
    "sd": "ٻار/بار",
    "shn": "ၼႃ/ၼႃႇ",
    "th": "ข่าว/ข้าว",
    "tn": "bona/bôna",
    "ru-lv": "мал/мял",
}


def _report():
    installed = library.installed_voices()
    accepted = {
        voice: {
            word: phonemize([word], voice)[0] for word in PAIRS.get(voice.split("-")[0], "").replace("/", " ").split()
        }
        for voice in installed
        if voices.is_accepted(voice)
    }
    refused = {
        voice: {
            "espeak": [library.transcribe(word, voice) for word in pair.split("/")],
            "ours": phonemize(pair.split("/"), voice),
        }
        for voice, pair in LOST.items()
    }
    return {"version": library.version_number()[:2], "accepted": accepted, "refused": refused}


if __name__ == "__main__":
    print(json.dumps(_report()))
