/* From the paths that a run needed to a few rules. */
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "userspace/advice/learn.h"
#include "userspace/policy/path.h"

enum {
    /* A folder stands for this many files, if the rest of it can be denied by name. */
    FOLD_FEW = 5,
    /* For this many it does even if not: nobody would read so many rules. */
    FOLD_MANY = 50,
    MAX_DENIED = 8,
    /* Bounds the search of one folder on this host. */
    MAX_UNTOUCHED = 1000,
};

enum mark {
    MARK_READ = 1 << 0,
    MARK_WRITE = 1 << 1,
    MARK_EXEC = 1 << 2,
    /* Something beneath it was needed, and will be granted. */
    MARK_ABOVE = 1 << 3,
    MARK_FOLDED = 1 << 4,
    /* Its rule is commented out. */
    MARK_WITHHELD = 1 << 5,
};

static void need_path(struct learn *learn, enum remedy_kind kind, const char *path)
{
    unsigned mark = kind == REMEDY_READ ? MARK_READ : kind == REMEDY_WRITE ? MARK_WRITE : MARK_EXEC;
    struct tally_entry *entry = tally_add(&learn->paths, path, 0);

    if (!entry || (entry->marks & mark))
        return;
    entry->marks |= mark;
    if (risk_of_path(kind, path).is_grave) {
        entry->marks |= kind == REMEDY_READ ? MARK_WITHHELD : 0;
        return;
    }

    AUTO_FREE char *folder = strdup(path);
    for (char *slash; folder && (slash = strrchr(folder, '/')) != folder;) {
        *slash = '\0';
        if (!(entry = tally_add(&learn->paths, folder, 0)) || (entry->marks & MARK_ABOVE))
            break;
        entry->marks |= MARK_ABOVE;
    }
}

void learn_files_need(struct learn *learn, const struct remedy *remedy)
{
    for (size_t i = 0; i < 2 && remedy->paths[i]; i++)
        need_path(learn, remedy->kind, remedy->paths[i]);
}

/* What a rule for a folder would grant on this host, beyond what the run needed. */
struct surplus {
    struct tally paths;
    bool is_unknown;
    /* Python compares its cache with sources that it never opens, and a denied one looks changed.
     */
    bool has_python;
};

static void surplus_free(struct surplus *surplus)
{
    tally_free(&surplus->paths);
}

static void search_folder(const struct learn *learn, const char *folder, struct tally *folders,
                          struct surplus *surplus)
{
    DIR *listing = opendir(folder);
    const struct dirent *item;

    surplus->is_unknown |= !listing && errno != ENOTDIR;
    while (listing && !surplus->paths.overflowed && (item = readdir(listing))) {
        AUTO_FREE char *path = NULL;
        struct stat st;

        if (!strcmp(item->d_name, ".") || !strcmp(item->d_name, "..") ||
            asprintf(&path, "%s/%s", folder, item->d_name) < 0)
            continue;
        /* A link grants nothing, and the baseline settles the working and state folders. */
        if (lstat(path, &st) < 0 || S_ISLNK(st.st_mode) ||
            (files_look_up(learn->setting.automaton, path, strlen(path)).cell[TT_CELL_FLAGS] &
             TT_FIXED) ||
            path_is_within(learn->setting.baseline->workdir, path))
            continue;

        const struct tally_entry *known = tally_find(&learn->paths, path);
        surplus->has_python |= !strcmp(item->d_name, "__pycache__");
        if (!known || (known->marks & (MARK_WITHHELD | MARK_ABOVE)) == MARK_WITHHELD)
            tally_add(&surplus->paths, path, 0);
        else if (S_ISDIR(st.st_mode) && !(known->marks & MARK_WRITE))
            tally_add(folders, path, 0);
    }
    if (listing)
        closedir(listing);
}

static void find_surplus(const struct learn *learn, const char *top, struct surplus *surplus)
{
    CLEANUP(tally_free) struct tally folders = {.limit = LEARN_MAX_PATHS};

    surplus->paths.limit = MAX_UNTOUCHED;
    surplus->is_unknown = learn->setting.is_attached;
    if (surplus->is_unknown)
        return;
    tally_add(&folders, top, 0);
    TALLY_EACH (folder, &folders)
        search_folder(learn, folder->key, &folders, surplus);
}

static bool can_deny_all(const struct surplus *surplus)
{
    return !surplus->is_unknown && tally_size(&surplus->paths) <= MAX_DENIED &&
           (!surplus->has_python || !surplus->paths.first);
}

/* `entry->sum` is the number of read rules beneath it, spread over `branches` of its entries. */
static bool should_fold(const struct learn *learn, const struct tally_entry *entry,
                        uint64_t branches)
{
    CLEANUP(surplus_free) struct surplus surplus = {0};

    if (branches < FOLD_FEW || risk_of_path(REMEDY_READ, entry->key).is_grave)
        return false;
    if (entry->sum >= FOLD_MANY)
        return true;
    find_surplus(learn, entry->key, &surplus);
    return can_deny_all(&surplus) && 2 * tally_size(&surplus.paths) < entry->sum;
}

static int compare_deepest_first(struct tally_entry *a, struct tally_entry *b)
{
    return strcmp(b->key, a->key);
}

/* The slash sorts first, so that what a folder holds follows it at once. */
static int compare_as_tree(struct tally_entry *left, struct tally_entry *right)
{
    const unsigned char *a = (unsigned char *)left->key, *b = (unsigned char *)right->key;

    while (*a && *a == *b)
        a++, b++;
    return (*a == '/' ? 1 : *a ? *a + 1 : 0) - (*b == '/' ? 1 : *b ? *b + 1 : 0);
}

static void fold(struct learn *learn)
{
    CLEANUP(tally_free) struct tally branches = {.limit = LEARN_MAX_PATHS};

    tally_sort(&learn->paths, compare_deepest_first);
    TALLY_EACH (entry, &learn->paths) {
        const struct tally_entry *own = tally_find(&branches, entry->key);
        AUTO_FREE char *folder = strndup(entry->key, strrchr(entry->key, '/') - entry->key);

        if (own && !(entry->marks & MARK_READ) && should_fold(learn, entry, own->sum))
            entry->marks |= MARK_READ | MARK_FOLDED;

        bool is_rule = (entry->marks & (MARK_READ | MARK_WITHHELD)) == MARK_READ;
        struct tally_entry *parent = folder ? tally_find(&learn->paths, folder) : NULL;
        if (parent && (is_rule || entry->sum)) {
            parent->sum += is_rule ? 1 : entry->sum;
            tally_add(&branches, folder, 1);
        }
    }
}

static void deny_surplus(struct learn *learn, struct surplus *surplus, bool denies_all)
{
    tally_sort(&surplus->paths, compare_as_tree);
    TALLY_EACH (entry, &surplus->paths) {
        if (!tally_find(&learn->paths, entry->key) &&
            (denies_all || risk_of_secret(entry->key).is_grave))
            draft_path(learn, SECTION_DENY, entry->key, (struct risk){0},
                       "never opened, in a granted folder");
    }
}

static void draft_grant(struct learn *learn, const struct tally_entry *entry, enum remedy_kind kind)
{
    CLEANUP(surplus_free) struct surplus surplus = {0};
    CLEANUP(buf_free) struct buf remark = {0};
    struct risk risk = risk_of_path(kind, entry->key);
    bool is_write = kind == REMEDY_WRITE;
    size_t left_out = learn->left_out;

    if (!risk.is_grave)
        find_surplus(learn, entry->key, &surplus);

    /* A run that could not write has not shown what it needs there. */
    bool denies_all = !is_write && learn->setting.audit && can_deny_all(&surplus);
    if (is_write && surplus.is_unknown && !learn->setting.is_attached)
        buf_add_text(&remark, "it must exist before the run");
    else if (surplus.is_unknown && (entry->marks & MARK_ABOVE))
        risk.words = "it grants all in that folder, which cannot be listed here";
    else if (!denies_all && surplus.paths.first)
        buf_printf(&remark, "it also grants %s%zu that the run never opened",
                   surplus.paths.overflowed ? "over " : "", tally_size(&surplus.paths));
    else if (!is_write && !risk.is_grave && (entry->marks & MARK_ABOVE))
        buf_add_text(&remark, entry->marks & MARK_FOLDED ? "stands for the files read in it"
                                                         : "the run listed this folder");
    draft_path(learn, is_write ? SECTION_WRITE : SECTION_READ, entry->key, risk, remark.data);
    if (learn->left_out == left_out)
        deny_surplus(learn, &surplus, denies_all);
}

void learn_files_draft(struct learn *learn)
{
    const char *readable = NULL, *writable = NULL;

    fold(learn);
    tally_sort(&learn->paths, compare_as_tree);
    TALLY_EACH (entry, &learn->paths) {
        const char *path = entry->key;
        bool in_writable = writable && path_is_within(path, writable);
        bool in_readable = in_writable || (readable && path_is_within(path, readable));

        if (entry->marks & MARK_EXEC)
            draft_path(learn, SECTION_EXEC_ALLOW, path, risk_of_path(REMEDY_EXEC, path), NULL);
        if ((entry->marks & MARK_WRITE) && !in_writable) {
            draft_grant(learn, entry, REMEDY_WRITE);
            if (!risk_of_path(REMEDY_WRITE, path).is_grave) {
                writable = path;
                continue;
            }
        } else if ((entry->marks & MARK_WRITE) && risk_of_path(REMEDY_WRITE, path).is_grave) {
            draft_path(learn, SECTION_READ_ONLY, path,
                       (struct risk){.words = risk_of_path(REMEDY_WRITE, path).words}, NULL);
        }
        if (in_readable && (entry->marks & MARK_WITHHELD)) {
            draft_path(learn, SECTION_DENY, path,
                       (struct risk){.words = risk_of_path(REMEDY_READ, path).words},
                       "the run read it");
        } else if (!in_readable && (entry->marks & MARK_READ)) {
            draft_grant(learn, entry, REMEDY_READ);
            readable = entry->marks & MARK_WITHHELD ? readable : path;
        }
    }
}
